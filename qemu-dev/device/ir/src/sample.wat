;; SPDX-License-Identifier: GPL-2.0-only OR MIT
;;
;; A small object with each part of CnuasIR, for the tests and as the fuzzer's seed.
(module
  (type $entry (func (param i64 i32 i32 i32 i32)))
  (import "cnuas" "barrier" (func $barrier (param i32)))
  (import "cnuas" "expf" (func (param f32) (result f32)))
  (memory i64 2)
  (table 1 funcref)
  (global (export "__stack_pointer") (mut i64) (i64.const 0))
  (elem (i32.const 0) $helper)
  (data (i64.const 65536) "data")
  (func $helper (call $barrier (i32.const 1)))
  (func (export "plain") (type $entry) (nop))
  (func (export "waits") (type $entry) (call $helper))
  (func (export "may_wait") (type $entry) (call_indirect (i32.const 0)))
  (@custom "cnuas.kernels" "\01" "\05plain\02\00\08\08\04" "\05waits\00" "\08may_wait\00"))
