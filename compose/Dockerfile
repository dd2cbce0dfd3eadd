# The image of the scheduler, the web page and the agents. Its context is the repository's root.
FROM python:3.11-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python:3.11-slim
# rsync carries inputs and outputs. Add the programs that your jobs need here.
ARG PACKAGES=
RUN apt-get update && apt-get install --yes --no-install-recommends rsync $PACKAGES && rm -rf /var/lib/apt/lists/*
COPY --from=wheel /wheel /wheel
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[web]"
COPY --chmod=644 compose/health.py /opt/health.py
USER nobody
