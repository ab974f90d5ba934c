from kernelfleet.orchestrator.panels import encodings


def test_no_two_variants_in_a_crowded_chart_look_alike():
    names = [f"variant{number}" for number in range(30)]
    names[3] = "simd"
    looks = encodings.coloured("variant", encodings.colours_of(names), shaped=True)
    marks = zip(looks["color"]["scale"]["range"], looks["shape"]["scale"]["range"], strict=True)
    assert len(set(marks)) == len(names)
