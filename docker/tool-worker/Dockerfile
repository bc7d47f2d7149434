# An image for ai-parrot's tools, under toolq or ai-parrot's own executors. See docs/ai-parrot.md.
ARG PYTHON_VERSION=3.11
ARG BASE_IMAGE=python:${PYTHON_VERSION}-slim
FROM ${BASE_IMAGE}

ARG PARROT_VERSION=1.2.4
ARG PARROT_EXTRAS=llms
ARG TOOLS_EXTRAS=
ARG EXTRA_PIP_PACKAGES=qworker
ARG SYSTEM_PACKAGES=

# pip spends many minutes on ai-parrot's dependencies, so uv installs them.
COPY docker/tool-worker/wheels/ /tmp/wheels/
RUN set -eu; export DEBIAN_FRONTEND=noninteractive; \
    apt-get update; \
    apt-get install --yes --no-install-recommends tini libmagic1 $SYSTEM_PACKAGES; \
    python3 -m venv /opt/parrot; \
    set -- $(find /tmp/wheels -name '*.whl'); \
    set -f; \
    /opt/parrot/bin/pip install --no-cache-dir --target /tmp/uv uv; \
    /tmp/uv/bin/uv pip install --python /opt/parrot --no-cache --compile-bytecode \
        --find-links /tmp/wheels "$@" $EXTRA_PIP_PACKAGES \
        "ai-parrot${PARROT_EXTRAS:+[$PARROT_EXTRAS]}==$PARROT_VERSION" \
        "ai-parrot-tools${TOOLS_EXTRAS:+[$TOOLS_EXTRAS]}==$PARROT_VERSION"; \
    set +f; \
    rm -rf /tmp/uv /tmp/wheels /var/lib/apt/lists/*; \
    install --directory --owner 1000 --group 1000 /app

ENV PATH=/opt/parrot/bin:$PATH SITE_ROOT=/app
USER 1000:1000
WORKDIR /app

# The settings file is empty, so all settings come from the environment. The import makes the folders that
# ai-parrot expects, which it could not do later under a read-only root.
RUN mkdir -p env static/reports && touch env/.env && \
    python -c 'import parrot.cli.tool_worker, parrot.registry, parrot.tools.pythonrepl'

# ai-parrot's executors replace the command, and toolq replaces both.
ENTRYPOINT ["tini", "--"]
CMD ["python", "-m", "parrot.cli.tool_worker", "--envelope", "-"]
