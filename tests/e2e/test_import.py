"""Traces that other tools recorded on real GPUs give the figures that were computed elsewhere."""
import gzip
import json

from harness import TRACES, Case, main, needs_traces
from kineto_samples import SESSION, STEP


def figures(report):
    rates = ("avg_bandwidth_gbps", "effective_bandwidth_gbps")
    return {
        "kernels": sum(kernel["count"] for kernel in report["kernels"]),
        "copies": report["bandwidth"]["total_transfers"],
        "memsets": report["capture"]["memsets"],
        "kernel_total_ns": sum(kernel["total_ns"] for kernel in report["kernels"]),
        "top_kernel_total_ns": report["kernels"][0]["total_ns"] if report["kernels"] else 0,
        "devices": [{"busy_ns": device["busy_ns"], "span_ns": device["span_ns"]}
                    for device in report["devices"] if device["span_ns"]],
        "per_direction": {
            row["direction"]: {"transfer_count": row["transfer_count"],
                               "total_bytes": row["total_bytes"],
                               **{rate: round(row[rate], 4) for rate in rates}}
            for row in report["bandwidth"]["per_direction"]},
    }


class Import(Case):
    @needs_traces
    def test_public_traces_give_the_expected_figures_directly_and_converted(self):
        for name, expected in json.loads((TRACES / "expected.json").read_text()).items():
            with self.subTest(name):
                direct = self.report(TRACES / name)
                self.assertEqual(figures(direct), expected)
                self.assertTrue(direct["capture"]["complete"])
                self.gpuprof("convert", TRACES / name, "-f", "-o", "out.pftrace")
                self.assertEqual(self.report("out.pftrace"), direct)
                [[(slices,)]] = self.sql("out.pftrace", "select count(*) from gpu_slice")
                work = expected["kernels"] + expected["copies"] + expected["memsets"]
                self.assertEqual(slices, work)

    @needs_traces
    def test_counter_ranges_keep_their_order_and_values(self):
        counters = self.report(TRACES / "counters-a100.json.gz")["counters"]
        self.assertEqual(len(counters), 77)
        metric = "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum"
        self.assertEqual((counters[5]["launch"], counters[5]["values"][metric]), (6, 86114304))

    def test_a_format_is_found_by_content_and_leaves_no_scratch_file(self):
        for sample, collector in ((STEP, "kineto"), (SESSION, "nsys")):
            with self.subTest(collector):
                (self.dir / "trace.txt").write_bytes(gzip.compress(sample.read_bytes()))
                report = self.report("trace.txt")
                self.assertEqual(report["capture"]["collector"], collector)
                self.assertEqual(report, self.report(sample))
                self.assertEqual(list(self.tmp.iterdir()), [])

    def test_a_file_cut_short_gives_what_it_holds_with_one_warning(self):
        text = STEP.read_bytes()
        cut = text.index(b"gpu_memset")
        packed = gzip.compress(text, compresslevel=0)
        for bytes_kept in (text[:cut], packed[:packed.index(b"gpu_memset")]):
            (self.dir / "cut").write_bytes(bytes_kept)
            capture = self.report("cut")["capture"]
            self.assertEqual((capture["kernels"], capture["copies"], capture["memsets"]), (1, 1, 0))
            self.assertFalse(capture["complete"])
            self.assertEqual(sum("cut" in line for line in capture["warnings"]), 1)


if __name__ == "__main__":
    main()
