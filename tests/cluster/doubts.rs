//! What dry runs and reads show of a new pod.
