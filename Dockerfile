FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
RUN cargo rustc --locked --release --bin pitstop -- -C target-feature=+crt-static \
    && cp target/release/pitstop /pitstop

FROM scratch
COPY --from=build /pitstop /pitstop
USER 65532:65532
ENTRYPOINT ["/pitstop"]
CMD ["serve"]
