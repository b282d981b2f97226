{{- if and (gt (int .Values.replicas) 1) (not .Values.redis.secretName) }}
{{- fail "each replica would count on its own: set redis.secretName, or replicas=1" }}
{{- end }}
{{- $defaults := dict "HOST" "0.0.0.0" "GRPC_HOST" "0.0.0.0" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "weir.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # A Service named grpc or debug would otherwise set GRPC_PORT or DEBUG_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 25 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "weir.selector" . | nindent 14 }}
      containers:
        - name: weir
          {{- $repository := required "set image.repository to where you pushed the image of deploy/Dockerfile" .Values.image.repository }}
          image: {{ printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [weir, serve, /etc/weir]
          env:
            - {name: WEIR_DRAIN, value: "{{ int .Values.drainSeconds }}s"}
            {{- with .Values.redis.secretName }}
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.redis.urlKey }}}
            - name: REDIS_AUTH
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.redis.authKey }}, optional: true}
            {{- end }}
            {{- range $name, $value := mergeOverwrite $defaults .Values.env }}
            - {name: {{ quote $name }}, value: {{ include "weir.text" $value }}}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: grpc, containerPort: {{ .Values.env.GRPC_PORT | default 8081 }}}
            - {name: http, containerPort: {{ .Values.env.PORT | default 8080 }}}
          startupProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 5
          # Not /healthcheck, which may be set to follow Redis. A restart would not mend that.
          livenessProbe:
            tcpSocket: {port: http}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: limits, mountPath: /etc/weir, readOnly: true}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: limits
          configMap:
            name: {{ with .Values.existingLimitsConfigMap }}{{ quote . }}{{ else }}{{ include "weir.name" . }}{{ end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
