# The image that serves models on Kubernetes and on SageMaker; see docs/kubernetes.md.

FROM debian:12-slim AS build
WORKDIR /src
COPY . .
# The set-up installs the toolchain and builds. The wheel's build has the same packages, depth and
# compilers, so it finds every object in ccache.
ENV CC=gcc CXX=g++
RUN scripts/setup run
RUN .venv/bin/pip wheel . --no-deps --no-build-isolation --wheel-dir dist \
      --config-settings build-dir=build/wheel
RUN python3 -m venv --without-pip /opt/ingot \
 && .venv/bin/pip --python /opt/ingot/bin/python install \
      --constraint scripts/requirements/versions.txt "$(echo dist/ingot_ml-*.whl)[s3]"

FROM debian:12-slim
# What the binaries link to, less what these bring along. A test keeps the list true.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      ca-certificates python3 \
      libgrpc++1.51 libllvm19 libprometheus-cpp-core1.0 libprotobuf-lite32 libsimdjson14 \
      libspdlog1.10 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --no-log-init --home-dir /tmp --shell /usr/sbin/nologin ingot
COPY --from=build /opt/ingot /opt/ingot
ENV PATH=/opt/ingot/bin:$PATH
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532
EXPOSE 8000 8001 8002 8080
ENTRYPOINT ["ingot"]
