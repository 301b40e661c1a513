"""The real SmolLM2-135M-Instruct behind vLLM's fields. It runs on a Python that has torch."""

import sys

import torch
from aiohttp import web
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
torch.manual_seed(0)
torch.set_grad_enabled(False)


async def complete(request):
    body = await request.json()
    text = tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True, tokenize=False)
    prompt, reply, logprobs = tokenizer(text, add_special_tokens=False).input_ids, [], []
    unseen, cache = prompt, None
    while len(reply) < body["max_tokens"] and reply[-1:] != [tokenizer.eos_token_id]:
        step = model(torch.tensor([unseen]), past_key_values=cache, use_cache=True)
        odds, cache = step.logits[0, -1].log_softmax(-1), step.past_key_values
        reply += (unseen := [int(torch.multinomial((odds / 0.5).softmax(-1), 1))])
        logprobs.append({"token": "", "logprob": float(odds[reply[-1]])})
    choice = {
        "message": {"role": "assistant", "content": tokenizer.decode(reply, skip_special_tokens=True)},
        "finish_reason": "stop" if reply[-1] == tokenizer.eos_token_id else "length",
        "token_ids": reply if body.get("return_token_ids") else None,
        "logprobs": {"content": logprobs} if body.get("logprobs") else None,
    }
    return web.json_response({"choices": [choice], "prompt_token_ids": prompt})


async def score(request):
    """Each token's logprob given those before it, in one pass, as a trainer computes it."""
    ids = torch.tensor(await request.json())
    odds = model(ids[None]).logits[0, :-1].log_softmax(-1)
    return web.json_response([0, *odds.gather(1, ids[1:, None])[:, 0].tolist()])


app = web.Application()
app.add_routes([web.post("/v1/chat/completions", complete), web.post("/score", score)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
