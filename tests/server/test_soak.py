import pytest
import soak


@pytest.mark.full
def test_a_short_soak_meets_every_trouble_and_loses_nothing(tmp_path):
    soak.write_models(tmp_path)
    assert soak.run(tmp_path, seconds=3).missing() == []


# A model, what is replaced in its model.py and by what, and the soak's complaint.
FAULTS = {
    "mixed up": ("narrow", "in requests]", "in requests[::-1]]", "a wrong answer"),
    "cut short": ("repeat", ".as_numpy():", ".as_numpy()[:-1]:", "a wrong answer"),
    "lost": ("narrow", "sleep(0.02)", "sleep(600)", "has had no answer"),
    "failed": ("triple", '"double"', '"absent"', "nothing explains"),
}


@pytest.mark.full
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_the_soak(tmp_path, fault):
    model, old, new, complaint = FAULTS[fault]
    soak.write_models(tmp_path)
    source = tmp_path / model / "1" / "model.py"
    source.write_text(source.read_text().replace(old, new))
    with pytest.raises(soak.SoakError, match=complaint):
        soak.run(tmp_path, seconds=60, patience=2 if fault == "lost" else 60)


@pytest.mark.parametrize("figure", soak.MOST_GROWTH)
def test_growth_fails_the_soak_and_warming_up_does_not(figure):
    def report(level):
        flat = dict.fromkeys(soak.MOST_GROWTH, 50)
        return soak.Report(samples=[{**flat, figure: level(time)} for time in range(100)])

    report(lambda time: min(time, 25)).require_flat()
    with pytest.raises(soak.SoakError, match=f"{figure} grew"):
        report(lambda time: time).require_flat()
