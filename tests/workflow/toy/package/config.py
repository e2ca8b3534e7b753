from transformerbench.study.settings import Section


class ToySection(Section):
    runs_on_datasets = False

    up_to: int = 10

    def needs_models(self):
        return False
