# One `serve` for each node. Workloads mount the same hostPath, and set RINGTAP_DIR or
# NIXL_TELEMETRY_DIR to it. Make the directory writable for their users (mode 1777) when the node boots.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ringtap
spec:
  selector: {matchLabels: {app: ringtap}}
  template:
    metadata:
      labels: {app: ringtap}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # GPU nodes are usually tainted. The key, such as nvidia.com/gpu, depends on the vendor and the cloud.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      volumes:
        - {name: rings, hostPath: {path: /dev/shm/rings, type: DirectoryOrCreate}}
      containers:
        - name: ringtap
          image: YOUR_RINGTAP_IMAGE
          command: [ringtap, serve, /rings, --listen, "0.0.0.0:9464", --hostname, $(NODE), --clean]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          # Enough to consume and remove other users' rings.
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE, FOWNER]}
          ports: [{name: metrics, containerPort: 9464}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}}
          volumeMounts: [{name: rings, mountPath: /rings}]
