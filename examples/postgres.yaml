# A PostgreSQL primary and a streaming standby. Only the primary is Ready, so the Service leads to it.
# It needs the chart's value rights.exec, and an image with PostgreSQL 14 or later and a shell.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata: {name: store}
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: store}
  updateStrategy: {maxUnavailable: 1}
  config: {versioned: true}
  leader:
    exec: {command: [sh, -c, "psql -Atc 'select pg_is_in_recovery()' | grep -qx f"]}
  hooks:
    # A clean stop sends the standby every commit. The old primary then starts again as a standby.
    beforeDrain:
      exec:
        command:
        - sh
        - -ec
        - |
          standby=$(psql -Atc "select application_name from pg_stat_replication where state = 'streaming' limit 1")
          psql -h "${standby:?no standby streams}" -c 'select 1'
          psql -c checkpoint
          touch "$PGDATA/standby.signal"
          pg_ctl stop -m fast
          psql -h "$standby" -Atc 'select pg_promote()' | grep -qx t
      timeout: 5m
    afterReady:
      exec:
        command: [sh, -c, "psql -Atc \"select not pg_is_in_recovery() or exists (select from pg_stat_wal_receiver where status = 'streaming')\" | grep -qx t"]
---
apiVersion: v1
kind: Secret
metadata: {name: store}
stringData: {password: change-me}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: store}
data:
  postgresql.conf: |
    listen_addresses = '*'
    unix_socket_directories = '/tmp'
    hba_file = '/etc/postgresql/pg_hba.conf'
    wal_keep_size = 256MB
    wal_retrieve_retry_interval = 1s
    work_mem = 1000kB
  pg_hba.conf: |
    local all all trust
    host all all all scram-sha-256
    host replication all all scram-sha-256
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  selector: {app: store}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: store}}
  template:
    metadata:
      labels: {app: store}
      annotations: {checksum/config: "1"}
    spec:
      securityContext: {runAsUser: 999, fsGroup: 999}
      containers:
      - name: postgres
        image: demo.local/postgres:v1
        command:
        - sh
        - -ec
        - |
          primary="host=$STORE_SERVICE_HOST target_session_attrs=primary connect_timeout=2 application_name=$POD_IP"
          until [ -e "$PGDATA/PG_VERSION" ]; do
            if pg_basebackup -d "$primary" -D "$PGDATA" --checkpoint fast; then touch "$PGDATA/standby.signal"
            elif [ "$HOSTNAME" = store-0 ]; then echo "$PGPASSWORD" >/tmp/password; initdb --pwfile /tmp/password
            else sleep 1; fi
          done
          chmod 700 "$PGDATA"
          trap 'pg_ctl stop -m fast; exit' TERM INT
          # A clean stop is a hand-over, which the container outlives.
          while postgres -c config_file=/etc/postgresql/postgresql.conf -c "primary_conninfo=$primary" & wait $!; do sleep 1; done
        env:
        - {name: PGDATA, value: /data/postgres}
        - {name: PGHOST, value: /tmp}
        - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: store, key: password}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        readinessProbe:
          exec: {command: [sh, -c, "psql -Atc 'select pg_is_in_recovery()' | grep -qx f"]}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 1
        volumeMounts: [{name: data, mountPath: /data}, {name: config, mountPath: /etc/postgresql}]
      volumes: [{name: config, configMap: {name: store}}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
