# Has Istio's ingress gateway ask Weir about every request. Weir is the Helm release `weir` in the namespace `weir`.
# Istio sets the cluster's circuit_breakers itself, to no limit. A DestinationRule that lowers them lets requests
# through unchecked once they are reached.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: weir
  namespace: istio-system
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: ingress
            timeout: 0.1s
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||weir.weir.svc.cluster.local
                  # The default is the cluster's name, which is not a valid host.
                  authority: weir.weir.svc.cluster.local

    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions:
                - request_headers: {header_name: x-user, descriptor_key: user}
            - actions:
                - remote_address: {}
