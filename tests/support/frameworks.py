"""Other frameworks' own runners. Each prints its score for each sample as JSON, and runs on their Python."""

import asyncio
import json
import sys


def inspect(url, task, ids, epochs=None):
    import inspect_ai
    from inspect_ai.model import get_model

    def at(name):
        return get_model(f"openai-api/own/{name}", base_url=url, api_key="dummy")

    [log] = inspect_ai.eval(
        task,
        model=at("scripted"),
        model_roles={"grader": at("grader"), "user": at("user")},
        sample_id=ids.split(","),
        epochs=epochs and int(epochs),
        max_sandboxes=3,
        display="none",
        ctl_server=False,
    )
    assert log.status == "success", log.error
    return {str(score.sample_id): score.value for score in log.reductions[0].samples}


def verifiers_v0(url, module):
    import verifiers

    environment = verifiers.load_environment(module)
    client = verifiers.ClientConfig(api_base_url=url, api_key_var="OPENAI_API_KEY")
    outputs = asyncio.run(environment.evaluate(client, "scripted"))["outputs"]
    return {str(output["example_id"]): output["reward"] for output in outputs}


def verifiers_v1(url, module):
    """What `vf-eval` does for each task, without its upload."""
    import verifiers.v1 as verifiers

    agent = {"harness": {"id": "null"}, "runtime": {"type": "subprocess"}}
    config = verifiers.resolve_env_config({"taskset": {"id": module}, "agent": agent})
    environment = verifiers.load_environment(config)
    client = verifiers.EvalClientConfig(base_url=url, api_key_var="OPENAI_API_KEY")
    context = verifiers.ModelContext("scripted", client, verifiers.SamplingConfig())

    async def play():
        async with environment.serving():
            slots = [environment.slots(task)[0] for task in environment.taskset]
            return await asyncio.gather(*(environment.run_slot(slot, context) for slot in slots))

    episodes = asyncio.run(play())
    assert all(episode.ok for episode in episodes), [episode.traces[0].errors for episode in episodes]
    return {str(episode.task.data.idx): episode.traces[0].reward for episode in episodes}


def lm_eval(url, task, limit):
    from lm_eval import simple_evaluate

    results = simple_evaluate(
        "local-chat-completions",
        {"model": "scripted", "base_url": f"{url}/chat/completions"},
        tasks=[task],
        limit=int(limit),
        apply_chat_template=True,
    )
    [samples] = results["samples"].values()
    return {f"{one['doc_id']} {one['filter']}": float(one["exact_match"]) for one in samples}


if __name__ == "__main__":
    print("\nSCORES", json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
