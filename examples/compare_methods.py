"""Compare three methods on one stream, by accuracy and by what they cost."""

import kcl

results = {
    method: kcl.run(preset="quickstart", method=method, evaluate_every=50, verbose=False)
    for method in ("finetune", "er", "ccl_fp_plus")
}

print("method       final  anytime  stored kB  forward passes")
for method, result in results.items():
    scores, cost = result.scores["class_il"], result.cost
    print(
        f"{method:12} {scores['average_accuracy']:5.1f} {scores['anytime_accuracy']:8.1f}"
        f" {cost['stored_bytes'] / 1000:10.0f} {cost['forward_passes']:15}"
    )

print(results["ccl_fp_plus"])
over_tasks, matrix, anytime = results["ccl_fp_plus"].plot()
anytime.savefig("anytime.png")
