# The worker. Build it from the top of a checkout or a tarball; see docs/containers.md.
#
#     docker build --file docker/worker/Dockerfile --tag toolq:latest .

# Both must be the same release of Debian or Ubuntu.
ARG BASE_IMAGE=debian:13-slim
ARG BUILD_IMAGE=${BASE_IMAGE}

FROM ${BUILD_IMAGE} AS build
COPY docker/worker/install-packages scripts/build-packages.txt /
RUN sh /install-packages /build-packages.txt

ARG CFLAGS=-O2
WORKDIR /src
COPY . .
RUN sh autogen.sh && ./configure CFLAGS="$CFLAGS" && make -j"$(nproc)" toolq && \
    sh docker/worker/assemble . toolq /out

FROM ${BASE_IMAGE}
COPY --from=build /out/packages/ /usr/local/share/toolq/
RUN cd /usr/local/share/toolq && sh install-packages runtime.txt
COPY --from=build /out/root/ /

ENV TOOLQ_CONFIG=/etc/toolq/toolq.json
USER 65532:65532
# Unless this is spelt out, Docker takes a HUP for a stop, and restarts the container no more.
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=5s --timeout=5s --start-period=1m CMD ["toolq-ready"]
ENTRYPOINT ["toolq"]
CMD ["serve"]
