# Every ten minutes, the new rows of a table go to a dataset. The state moves only once they are ingested.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: readings-sync
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid  # two runs must not share one state file
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 10000, fsGroup: 10000}
          containers:
            - name: extract
              image: registry.example.com/extractors/database
              env:
                - name: URL
                  valueFrom:
                    secretKeyRef: {name: readings, key: database-url}
                - name: UPLOAD_TOKEN
                  valueFrom:
                    secretKeyRef: {name: readings, key: nominal-token}
                - {name: TABLE, value: readings}
                - {name: CURSOR_COLUMN, value: id}
                - {name: STATE_URL, value: "s3://lake/state/readings.json"}
                - {name: UPLOAD, value: ri.catalog.example.dataset.readings}
              resources:
                limits: {cpu: "1", memory: 1Gi}
              securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
              volumeMounts:
                - {name: output, mountPath: /output}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: output, emptyDir: {}}
            - {name: scratch, emptyDir: {}}
