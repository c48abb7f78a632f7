#include "compiler/tune/worker.h"

int main(int argc, char** argv) {
  return kiln::tuner::serve(argc, argv,
                            [](const kiln::Spec& spec, const kiln::Device& device) { return compile(spec, device); });
}
