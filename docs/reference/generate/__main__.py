import sys

from generate.files import generated_files
from generate.glossary import GlossaryError

try:
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
except GlossaryError as error:
    sys.exit(str(error))
