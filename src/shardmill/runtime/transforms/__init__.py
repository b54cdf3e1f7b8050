"""The user's torchvision pipeline, run on whole batches."""

from shardmill.runtime.transforms.alignment import refuse_misalignment
from shardmill.runtime.transforms.planning import Plan, plan

__all__ = ["Plan", "plan", "refuse_misalignment"]
