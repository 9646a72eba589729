# A backfill in eight shards. Kubernetes numbers the pods from 0, and each reads its own share of the objects.
apiVersion: batch/v1
kind: Job
metadata:
  name: telemetry-backfill
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 4
  backoffLimitPerIndex: 2
  podFailurePolicy:
    rules:
      # Only SOURCE_UNAVAILABLE and OUTPUT_FAILED are worth another try.
      - action: FailIndex
        onExitCodes: {operator: In, values: [64, 65, 66, 67, 68, 70, 77, 78]}
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 10000, fsGroup: 10000}
      containers:
        - name: extract
          image: registry.example.com/extractors/cloud-storage
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - {name: SHARD, value: $(INDEX)/8}
            - {name: URL, value: "s3://telemetry/2024/**/*.csv"}
            - {name: COPY_TO, value: "s3://lake/telemetry"}
          resources:
            limits: {cpu: "2", memory: 1Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: output, mountPath: /output}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: output, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
