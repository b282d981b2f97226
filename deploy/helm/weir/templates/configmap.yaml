{{- if not .Values.existingLimitsConfigMap }}
{{- if not .Values.limits }}
{{- fail "set limits or existingLimitsConfigMap" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
data:
  {{- range $name, $text := .Values.limits }}
  {{- if not (kindIs "string" $text) }}
  {{- fail (printf "limits: %s must be text; use --set-file, or `|` in a values file" $name) }}
  {{- end }}
  {{- dict $name $text | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
