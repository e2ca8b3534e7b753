"""The settings of the `export` job."""

from pydantic import BaseModel

from transformerbench.classify.saved import Columns
from transformerbench.data.cleaning import Cleaning
from transformerbench.study.settings import Splitting


class ExportJob(BaseModel):
    columns: Columns
    cleaning: Cleaning | None
    splitting: Splitting
    remote_code: bool
    label: str | list[str] | None = None
    none_label: str | None = None
    lemmatizer: dict[str, str] = {}  # its version, if it is used
