from transformerbench.experiments.toy.run import count

from transformerbench.pipeline.job import main

if __name__ == "__main__":
    main(count)
