from pydantic import BaseModel


class Counting(BaseModel):
    up_to: int


class Counted(BaseModel):
    total: int
    seconds: list[float]
