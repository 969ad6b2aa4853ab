// The kernels that the CUDA tests launch, as PTX for cuLibraryLoadData.

#ifndef TINE_TESTS_CORE_CUDA_TEST_KERNELS_H_
#define TINE_TESTS_CORE_CUDA_TEST_KERNELS_H_

namespace tine::test {

// tests/fake_cuda/test_kernels.cc has the same two for the fake.
inline constexpr char kTestKernels[] = R"(
.version 7.0
.target sm_75
.address_size 64

.visible .entry test_slow_fill(.param .u64 to, .param .u64 count,
                               .param .u32 value, .param .u64 delay) {
  .reg .pred %done;
  .reg .u32 %fill, %thread;
  .reg .u64 %base, %size, %end, %now, %index, %address;
  ld.param.u64 %base, [to];
  ld.param.u64 %size, [count];
  ld.param.u32 %fill, [value];
  ld.param.u64 %end, [delay];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
SPIN:
  mov.u64 %now, %globaltimer;
  setp.ge.u64 %done, %now, %end;
  @!%done bra SPIN;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
NEXT:
  setp.ge.u64 %done, %index, %size;
  @%done ret;
  mad.lo.u64 %address, %index, 4, %base;
  st.u32 [%address], %fill;
  add.u64 %index, %index, 256;
  bra NEXT;
}

.visible .entry test_trap() {
  trap;
}
)";

}  // namespace tine::test

#endif  // TINE_TESTS_CORE_CUDA_TEST_KERNELS_H_
