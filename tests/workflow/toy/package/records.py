from pydantic import BaseModel


class Counted(BaseModel):
    total: int
    seconds: list[float]
