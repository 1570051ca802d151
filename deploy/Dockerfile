# From the project's folder: docker build -f deploy/Dockerfile -t sensilla .
FROM python:3.11-slim
COPY LICENSE /source/
COPY src /source/src
COPY sensilla-runtime /source/sensilla-runtime
RUN pip install --no-cache-dir "/source/sensilla-runtime[industrial]" \
    && useradd --system --uid 999 sensilla && install -d -o sensilla /data
USER sensilla
VOLUME /data
EXPOSE 8000
# It listens beyond loopback, so it starts only with SENSILLA_TOKEN.
ENTRYPOINT ["sensilla", "serve", "/model.sensilla", "--host", "0.0.0.0", "--store", "/data/store.db"]
