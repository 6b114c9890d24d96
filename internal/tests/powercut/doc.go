// Package powercut cuts the power under the fencepost command, and checks after the restart that
// nothing which it had reported is taken back. It needs Linux, root and a loop device.
//
// FENCEPOST_POWER_CUTS is the number of cuts. FENCEPOST_TEST_SEED repeats the random choices, but
// not the instant at which a cut meets a command, so a failure prints all that was run on its disk.
//
// The disk is ext4, where a sync of anything commits every earlier change of a name. So this test
// sees a missing sync of a file's contents, and a missing last sync before a report. It cannot see
// a missing sync of a directory that another sync follows. Package crash checks those, by the
// weaker rules of POSIX.
package powercut
