# Values for Envoy Gateway's own Helm chart. It deploys Weir in place of envoyproxy/ratelimit, and sends it limits by xDS.
config:
  envoyGateway:
    provider:
      type: Kubernetes
      kubernetes:
        rateLimitDeployment:
          container:
            # Built from deploy/Dockerfile. Name your registry here, unless the nodes have it already.
            image: localhost/weir:local
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis.svc.cluster.local:6379
