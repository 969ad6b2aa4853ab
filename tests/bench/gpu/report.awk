# Judges the GPU benchmark's figures. Prints a line for each target of the
# benchmark that -v job= names, which starts with ok, FAILED or skipped, and
# lines that start with note. With -v fake=1 no speed is judged.
#
# A program that ran and failed has been counted as a failure already, so a
# target that lacks a figure is skipped.

NF == 2 { figure[$1] = $2 + 0 }
/^All share it:/ { figure["sru_copies"] = $4 + 0 }

function verdict(met, target, text) {
  print (met ? "ok" : "FAILED") " target " (met ? "met" : "missed") ": " target ": " text
}

# Whether the figure is there to be judged. If not, says why.
function has(name, target, whose) {
  if (!(name in figure)) print "skipped target: " target ": no figure from " whose
  return name in figure
}

function has_speed(name, target, whose) {
  if (!has(name, target, whose)) return 0
  if (fake) print "skipped target: " target ": the fake driver's speed means nothing"
  return !fake
}

function handover(side, kind, what, times,    target, ours, theirs) {
  target = what ", " side "'s tensors"
  if (!has(side "_" kind "_us", target, side)) return
  if (!has_speed("python_" kind "_us", target, "torch.multiprocessing")) return
  ours = figure[side "_" kind "_us"]
  theirs = figure["python_" kind "_us"]
  verdict(ours * times <= theirs, target, sprintf( \
    "%.2f times as fast as torch.multiprocessing (at least %d): %.1f us, against %.1f", \
    theirs / ours, times, ours, theirs))
}

function read_back(side, whose) {
  if (!fake && (side "_read_us") in figure) {
    printf "note reading an element back, which no hand-over includes: %.1f us for %s\n", \
      figure[side "_read_us"], whose
  }
}

# The allowance is for rounding up to the GPU's pages.
function one_copy(name, target, whose, most) {
  if (!has(name, target, whose)) return
  verdict(figure[name] >= 0.95 && figure[name] <= most, target, \
    sprintf("%.2f copies (0.95 to %s)", figure[name], most))
}

function recurrence(dtype,    target, copy, ours, ahead) {
  target = dtype " recurrence"
  if (!has_speed("copy_" dtype "_gbps", target, "tine")) return
  copy = figure["copy_" dtype "_gbps"]
  ours = figure["recurrence" figure["steps_ahead"] "_" dtype "_gbps"]
  verdict(ours >= 0.7 * copy, target, sprintf( \
    "%.2f of a copy's bandwidth (at least 0.7): %.0f GB/s, against %.0f", ours / copy, ours, copy))
  for (ahead = 4; ahead <= 8; ahead += 4) {
    printf "note %s, loading %d steps ahead: %.0f GB/s%s\n", target, ahead, \
      figure["recurrence" ahead "_" dtype "_gbps"], (ahead == figure["steps_ahead"] ? ", as the SRU does" : "")
  }
}

END {
  if (job == "handovers") {
    split("tine libtorch", sides)
    for (i = 1; i <= 2; i++) {
      handover(sides[i], "first", "a first hand-over of 1 GiB", 1)
      handover(sides[i], "repeated", "a repeated hand-over of 1 GiB", 10)
      handover(sides[i], "many", "200 small tensors in a message", 10)
      read_back(sides[i], sides[i] "'s tensors")
    }
    read_back("python", "torch.multiprocessing")
  } else if (job == "copies") {
    one_copy("sru_copies", "five SRU workers share the weights", "tine", 1.2)
    one_copy("libtorch_resnet_copies", "four ResNet-50 workers share the weights", "libtorch", 1.1)
    if ("python_resnet_copies" in figure && "libtorch_resnet_bytes" in figure) {
      if (figure["python_resnet_bytes"] != figure["libtorch_resnet_bytes"]) {
        print "FAILED the two ResNet-50s differ in size"
      } else if (!fake) {
        printf "note four ResNet-50 workers of torch.multiprocessing: %.2f copies\n", figure["python_resnet_copies"]
      }
    }
  } else if (job == "recurrence") {
    recurrence("float32")
    recurrence("float16")
  }
}
