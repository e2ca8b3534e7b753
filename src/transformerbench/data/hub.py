"""Downloading from the Hugging Face hub, or taking what its cache has."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformerbench.errors import DownloadError
from transformerbench.storage.files import FULL, READ_ONLY


def downloaded(download: Callable[..., Any], *names: str, **options: Any) -> Path:
    """`download` is a function of the hub's client, whose errors for an absent file pass on.

    That client turns to its cache without a network, but not when a proxy refuses it.
    """
    from huggingface_hub import errors

    try:
        return Path(download(*names, **options))
    except (errors.RemoteEntryNotFoundError, errors.RevisionNotFoundError):
        raise
    except Exception as error:  # the client has changed its HTTP library, and so its errors
        if getattr(error, "errno", None) in FULL + READ_ONLY:
            raise
        try:
            return Path(download(*names, **options | {"local_files_only": True}))
        except (OSError, ValueError, errors.EntryNotFoundError):
            # The error's own text may hold a proxy's password.
            raise DownloadError(type(error).__name__) from None


def is_offline() -> bool:
    """Whether the user has told the client to use only its cache."""
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)


def cause(error: Exception) -> str:
    """The name of the client's error, to quote in one of ours."""
    return str(error) if isinstance(error, DownloadError) else type(error).__name__
