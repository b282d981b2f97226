apiVersion: apps/v1
kind: Deployment
metadata:
  name: example
spec:
  replicas: 2
  selector:
    matchLabels: {app: example}
  template:
    metadata:
      labels: {app: example}
    spec:
      # Envoy can write to Weir's socket because they run as one user.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # A native sidecar (Kubernetes 1.29 and later) starts before Envoy, and stops after it.
      initContainers:
        - name: weir
          image: weir:local
          imagePullPolicy: Never
          restartPolicy: Always
          command: [weir, serve, /etc/weir]
          env:
            - {name: GRPC_UDS, value: /run/weir/grpc.sock}
            # The kubelet and Prometheus come from outside the pod.
            - {name: HOST, value: 0.0.0.0}
            # Away from the application's 8080, and from Istio's 15000 to 15090.
            - {name: PORT, value: "18080"}
            - {name: DEBUG_PORT, value: "16070"}
            - {name: WEIR_WORKERS, value: "1"}
            - {name: WEIR_DRAIN, value: 0s}
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: weir-redis, key: url}
            - name: REDIS_AUTH
              valueFrom:
                secretKeyRef: {name: weir-redis, key: auth, optional: true}
          ports:
            - {name: weir-http, containerPort: 18080}
          startupProbe:
            httpGet: {path: /healthcheck, port: weir-http}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthcheck, port: weir-http}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/weir}
            - {name: limits, mountPath: /etc/weir, readOnly: true}
      containers:
        - name: envoy
          image: envoyproxy/envoy:v1.35-latest
          command: [envoy, --config-path, /etc/envoy/envoy.yaml, --disable-hot-restart]
          ports:
            - {name: http, containerPort: 10000}
          readinessProbe:
            tcpSocket: {port: http}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/weir}
            - {name: envoy, mountPath: /etc/envoy, readOnly: true}
        # Put yours here. On loopback, it can be reached only through Envoy.
        - name: application
          image: python:3.13-alpine
          command: [python, -m, http.server, --bind, 127.0.0.1, --directory, /srv, "8080"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: socket
          emptyDir: {medium: Memory}
        - name: limits
          configMap: {name: example-limits}
        - name: envoy
          configMap: {name: example-envoy}
