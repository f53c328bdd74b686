"""Frames to a network's input size, as Pillow and torchvision would, on a CPU or a GPU."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from featcache.features.values import Array

_PIXELS_AT_ONCE = 2**25  # bounds the float copies on a GPU


@dataclass(frozen=True)
class Resize:
    height: int
    width: int
    mode: str = "shortest"  # open_clip's: crop the longer side, pad the shorter, or squash
    interpolation: str = "bicubic"
    fill: int = 0

    def stage(self, pixels: Array, device: torch.device) -> Tensor:
        """One uint8 (height, width, 3) frame, ready to wait for its batch: small, or pinned."""
        frame = torch.from_numpy(pixels)
        return frame.pin_memory() if device.type == "cuda" else self(frame[None])[0].contiguous()

    def batch(self, staged: Sequence[Tensor], device: torch.device) -> Tensor:
        """uint8 (frames, height, width, 3) on the device, from frames of any sizes."""
        if all(frame.shape[:2] == (self.height, self.width) for frame in staged):
            return torch.stack([frame.to(device, non_blocking=True) for frame in staged])
        batch = torch.empty(
            len(staged), self.height, self.width, 3, dtype=torch.uint8, device=device
        )
        by_shape = defaultdict(list)
        for index, frame in enumerate(staged):
            by_shape[frame.shape].append(index)
        for shape, indices in by_shape.items():
            step = max(1, _PIXELS_AT_ONCE // (shape[0] * shape[1]))
            for first in range(0, len(indices), step):
                group = indices[first : first + step]
                frames = [staged[index].to(device, non_blocking=True) for index in group]
                batch[group] = self(torch.stack(frames))
        return batch

    def __call__(self, frames: Tensor) -> Tensor:
        """uint8 (frames, height, width, 3) in and out."""
        x = frames.permute(0, 3, 1, 2)
        height, width = self._scaled(*x.shape[2:])
        if (height, width) != x.shape[2:]:
            x = self._interpolate(x, height, width) if x.is_cpu else self.in_float(x, height, width)
        if self.mode == "longest":
            spare = self.width - width, self.height - height
            x = F.pad(x, [n for gap in spare for n in (gap // 2, gap - gap // 2)], value=self.fill)
        else:
            top, left = round((height - self.height) / 2), round((width - self.width) / 2)
            x = x[:, :, top : top + self.height, left : left + self.width]
        return x.permute(0, 2, 3, 1)

    def in_float(self, x: Tensor, height: int, width: int) -> Tensor:
        """For devices with no uint8 kernel. Pillow rounds between its two passes, so we do."""
        for size in ((x.shape[2], width), (height, width)):
            x = self._interpolate(x.float(), *size).round_().clamp_(0, 255)
        return x.to(torch.uint8)

    def _interpolate(self, x: Tensor, height: int, width: int) -> Tensor:
        return F.interpolate(x, (height, width), mode=self.interpolation, antialias=True)

    def _scaled(self, height: int, width: int) -> tuple[int, int]:
        if self.mode == "squash":
            return self.height, self.width
        if self.mode == "shortest" and self.height == self.width:  # torchvision rounds down
            short = min(height, width)
            return self.height * height // short, self.width * width // short
        ratio = (max if self.mode == "longest" else min)(height / self.height, width / self.width)
        return max(1, round(height / ratio)), max(1, round(width / ratio))
