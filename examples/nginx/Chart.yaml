apiVersion: v2
name: nginx
version: 0.1.0
description: nginx with versioned configuration
