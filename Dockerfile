# docker build --target cpu -t flawline:0.2.0 .
# docker build --target cuda -t flawline:0.2.0-cuda .     for retraining on a GPU; inspection runs on CPUs

ARG BASE=python:3.11.15-slim-bookworm

FROM ${BASE} AS tools
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/flawline UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0 && python -m venv --without-pip /opt/flawline
WORKDIR /src
COPY pyproject.toml requirements-dev.txt ./

FROM tools AS cpu-packages
RUN uv pip install --requirements pyproject.toml --extra cluster --constraints requirements-dev.txt --torch-backend cpu

# torch's wheels bring the CUDA libraries, and the node brings the driver.
FROM tools AS cuda-packages
RUN uv pip install --requirements pyproject.toml --extra cluster --constraints requirements-dev.txt

FROM tools AS own-packages
COPY README.md LICENSE ./
COPY flawline flawline
COPY services services
COPY trainers trainers
COPY cli cli
RUN uv pip install --no-deps .

FROM ${BASE} AS runtime
# Without ray_bootstrap_config.yaml, Ray's head asks three clouds' metadata services where it is running.
# The links are for KubeRay, whose login shell resets PATH.
RUN useradd --uid 10001 --user-group --create-home flawline \
    && echo '{}' > /home/flawline/ray_bootstrap_config.yaml \
    && install -d -o flawline -g flawline /var/lib/flawline \
    && ln -s /opt/flawline/bin/flawline /opt/flawline/bin/ray /usr/local/bin/
# Caches go to /tmp, so that the rest can be read-only.
ENV PATH=/opt/flawline/bin:$PATH HOME=/home/flawline PYTHONUNBUFFERED=1 \
    XDG_CACHE_HOME=/tmp/cache NUMBA_CACHE_DIR=/tmp/cache/numba MPLCONFIGDIR=/tmp/cache/matplotlib
USER 10001:10001
WORKDIR /var/lib/flawline
ENTRYPOINT ["flawline"]
CMD ["--help"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-packages /opt/flawline /opt/flawline
COPY --from=own-packages /opt/flawline /opt/flawline

FROM runtime AS cpu
COPY --from=cpu-packages /opt/flawline /opt/flawline
COPY --from=own-packages /opt/flawline /opt/flawline
