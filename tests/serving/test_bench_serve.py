import sys

from harness import ROOT, run

from farm.schema.config_files import load_options
from serving.package import write_model

# In a process of its own, as importing vLLM changes torch.
READS_EVERY_ID = """
import pathlib, sys
from bench_serve import write_tokenizer
from vllm.renderers.params import TokenizeParams
from vllm.tokenizers import get_tokenizer

folder, ids = sys.argv[1], list(range(int(sys.argv[2])))
write_tokenizer(pathlib.Path(folder), len(ids))
tokenizer, context = get_tokenizer(folder), TokenizeParams(max_total_tokens=len(ids))
prompt = context.apply_pre_tokenization(tokenizer, {"prompt": tokenizer.decode(ids)})
print(tokenizer.encode(prompt["prompt"]) == ids)
"""


def test_vllm_takes_the_text_of_a_full_context_and_reads_the_same_ids(tmp_path):
    write_model(tmp_path, load_options("full", "moe-384-slice").serving[0], [])
    command = sys.executable, "-c", READS_EVERY_ID, tmp_path, 163840
    done = run(*command, home=tmp_path, cwd=ROOT / "scripts")
    assert done.stdout == "True\n", done.stderr
