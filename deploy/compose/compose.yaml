# Envoy, Weir and Redis. Run `docker compose up --build` here, and then this six times:
#   curl -i -H 'x-user: ann' http://127.0.0.1:10000/
name: weir

services:
  envoy:
    image: envoyproxy/envoy:v1.35-latest
    volumes:
      - ./envoy.yaml:/etc/envoy/envoy.yaml:ro
    ports:
      - 127.0.0.1:10000:10000
    depends_on: [weir]

  weir:
    image: weir:local
    pull_policy: build
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command: [weir, serve, /etc/weir]
    environment:
      HOST: 0.0.0.0
      GRPC_HOST: 0.0.0.0
      REDIS_URL: redis:6379
    # A folder, because a mounted file would miss an editor's replacement of it.
    volumes:
      - ./limits:/etc/weir:ro
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on: [redis]

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --save, ""]
