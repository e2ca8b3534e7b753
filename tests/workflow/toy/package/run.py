from transformerbench.experiments.toy.records import Counted, Counting


def count(spec, progress):
    """Its times are made up, so that the test knows them."""
    up_to = Counting.model_validate(spec.settings).up_to
    return Counted(total=sum(range(up_to + 1)), seconds=[2, 2])
