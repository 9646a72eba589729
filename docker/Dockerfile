# Builds any source's image. `extractors build ID` fills in the arguments; by hand, from the root of a checkout:
#   docker build -f docker/Dockerfile --build-arg KIND=built-in --build-arg EXTRA=kafka \
#     --build-arg MODULE=extractors.sources.kafka .
ARG BASE=docker.io/library/python:3.11-slim-bookworm
# built-in or outside. It has no default, because podman skips a stage that only a default names.
ARG KIND

FROM ${BASE} AS base

# The installer is only ever mounted, so no image carries it. The secrets are optional: see install.py.
FROM base AS with-installer
COPY docker/install.py docker/installer.txt /opt/build/
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=index-url \
    python3 -I /opt/build/install.py installer /opt/build/installer.txt
# A stage of its own, because podman mounts a stage without its last step when that step comes from the cache.
FROM with-installer AS installer

FROM base AS code
COPY docker/install.py /opt/build/
COPY extractors /code/extractors
RUN python3 -I /opt/build/install.py product /code

# Shared by all images.
FROM base AS libraries
COPY docker/install.py docker/requirements/base.txt /opt/build/
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=index-url \
    --mount=type=bind,from=installer,source=/installer,target=/installer \
    python3 -I /opt/build/install.py pinned /opt/build/base.txt
ENV HOME=/home LANG=C.UTF-8 OUTPUT_DIR=/output
# There is no /output, so that a run with nothing mounted there fails instead of losing its rows.
WORKDIR /input
# -I keeps the working directory, which holds uploads, off the import path.
ENTRYPOINT ["/opt/extractors/bin/python", "-I", "-m", "extractors.container"]

# Shared by sources with the same drivers, which lie under the code because that changes more often.
FROM libraries AS built-in
ARG EXTRA=none
COPY docker/requirements/${EXTRA}.* /opt/build/
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=index-url \
    --mount=type=bind,from=installer,source=/installer,target=/installer \
    python3 -I /opt/build/install.py pinned "/opt/build/${EXTRA}.txt"
COPY --from=code /opt/extractors /opt/extractors

# A source from another package, whose wheels are in the context.
FROM built-in AS outside
COPY docker/requirements /opt/build/requirements
COPY wheels /opt/build/wheels
RUN --mount=type=secret,id=ca-bundle --mount=type=secret,id=index-url \
    --mount=type=bind,from=installer,source=/installer,target=/installer \
    python3 -I /opt/build/install.py wheels /opt/build/wheels

FROM ${KIND}
ARG MODULE=extractors.sources.file
ARG HOSTED=
# This check must come before ENV: podman's cache tells the values of arguments apart only at a RUN.
RUN /opt/extractors/bin/python -I -B -c "from ${MODULE} import convert"
ENV EXTRACTORS_MODULE=${MODULE} EXTRACTORS_HOSTED=${HOSTED}
