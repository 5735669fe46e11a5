# An image with the usual packages for data work, for the docker and kubernetes backends:
#   docker build -t toolcell-data examples/data-stack
#   toolcell run --backend docker --image toolcell-data analysis.py
ARG BASE=python:3.14-slim
FROM ${BASE}
COPY requirements.txt /tmp/
RUN python3 -m pip install --no-cache-dir --only-binary=:all: -r /tmp/requirements.txt \
    && rm /tmp/requirements.txt
