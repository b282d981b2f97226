# From the repository's root: docker build --file deploy/Dockerfile --tag weir:local .
FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --release --locked --bin weir \
    && install -D --strip target/release/weir /out/weir \
    && ln -s weir /out/ratelimit

# It has glibc and certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
# Under the name `ratelimit`, Weir has envoyproxy/ratelimit's defaults.
COPY --from=build /out/ /bin/
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081
CMD ["/bin/ratelimit"]
