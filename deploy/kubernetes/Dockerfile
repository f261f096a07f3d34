# An image with PyTorch and regroup, to which yours adds the script. The context is the folder with the wheel:
#
#     docker build --file deploy/kubernetes/Dockerfile --tag regroup build/packages
ARG BASE=pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
FROM $BASE
RUN --mount=type=bind,target=/packages \
    PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir /packages/regroup_nccl-*.whl && regroup --version
