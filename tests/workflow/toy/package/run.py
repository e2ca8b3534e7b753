from transformerbench.experiments.toy.records import Counted


def count(spec, progress):
    """Its times are made up, so that the test knows them."""
    return Counted(total=sum(range(spec.settings["up_to"] + 1)), seconds=[2, 2])
