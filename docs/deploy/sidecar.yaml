# One `serve` beside one workload. The rings have a volume of their own, so they can't fill the
# workload's /dev/shm. Put in your own images; the second needs only the ringtap binary.
apiVersion: v1
kind: Pod
metadata:
  name: inference
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
spec:
  # Consuming a ring needs write permission, so both containers are one user.
  securityContext: {runAsUser: 1000, fsGroup: 1000}
  volumes:
    - {name: rings, emptyDir: {medium: Memory, sizeLimit: 128Mi}}
  initContainers:
    # A sidecar that is declared here stops after the workload, and so drains its last events.
    - name: ringtap
      image: YOUR_RINGTAP_IMAGE
      restartPolicy: Always
      command: [ringtap, serve, /rings, --listen, "0.0.0.0:9464", --clean]
      ports: [{name: metrics, containerPort: 9464}]
      livenessProbe: {httpGet: {path: /healthz, port: metrics}}
      volumeMounts: [{name: rings, mountPath: /rings}]
  containers:
    - name: workload
      image: YOUR_WORKLOAD_IMAGE
      env:
        - {name: RINGTAP_DIR, value: /rings}
        - {name: RINGTAP_BUDGET, value: 96M}
        - {name: NIXL_TELEMETRY_ENABLE, value: "y"}
        - {name: NIXL_TELEMETRY_DIR, value: /rings}
      volumeMounts: [{name: rings, mountPath: /rings}]
