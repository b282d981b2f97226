# Gives each user of the route `example` five requests a minute.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: example
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: example}
  rateLimit:
    global:
      rules:
        - clientSelectors:
            - headers:
                - {name: x-user, type: Distinct}
          limit: {requests: 5, unit: Minute}
