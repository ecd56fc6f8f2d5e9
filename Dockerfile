FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /out && strip /out/bin/muster

# The C library and the public root certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/muster /usr/local/bin/muster
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["serve"]
