from support.mutations import mutant, originals, try_mutant


def test_mutants_are_refused_or_run_cleanly(models):
    groups, files = originals(), sorted(models.glob("*.onnx"))
    compiled = [try_mutant(mutant(seed, groups, files), build=seed < 20) for seed in range(400)]
    assert 80 < sum(compiled) < 320
