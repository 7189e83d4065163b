# From the root of a clone: docker build -f deploy/Dockerfile -t streamrare .
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
ARG EXTRAS=avro,parquet
WORKDIR /src
COPY .python-version pyproject.toml README.md LICENSE ./
COPY streamrare streamrare
COPY deploy/install deploy/install
RUN deploy/install/run /opt/streamrare "${EXTRAS}"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin streamrare \
    && install -d -o streamrare -g streamrare /var/lib/streamrare
COPY --from=build /opt/streamrare /opt/streamrare
ENV PATH=/opt/streamrare/bin:${PATH}
# Only /tmp and the state need to be writable. The user has no home directory, so a run with
# --state needs STREAMRARE_MASK_KEY or STREAMRARE_MASK_KEY_FILE.
USER 10001:10001
WORKDIR /var/lib/streamrare
EXPOSE 8080
ENTRYPOINT ["streamrare"]
CMD ["--help"]
