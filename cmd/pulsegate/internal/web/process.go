package web

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

var processStart = time.Now()

// addProcess adds the figures that dashboards expect of a Go program, under their usual names.
func (e *exposition) addProcess() {
	add := func(name, help string, value float64) { e.add(metric{name, help}, value) }

	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	threads, _ := runtime.ThreadCreateProfile(nil)
	e.add(metric{"go_info", "The version of Go."}, 1, "version", runtime.Version())
	add("go_goroutines", "Goroutines that exist.", float64(runtime.NumGoroutine()))
	add("go_threads", "Threads that have been created.", float64(threads))
	add("go_memstats_alloc_bytes", "Bytes of objects on the heap.", float64(memory.Alloc))
	add("go_memstats_alloc_bytes_total", "Bytes allocated on the heap, freed or not.", float64(memory.TotalAlloc))
	add("go_memstats_heap_alloc_bytes", "Bytes of objects on the heap.", float64(memory.HeapAlloc))
	add("go_memstats_heap_inuse_bytes", "Bytes of the heap that are in use.", float64(memory.HeapInuse))
	add("go_memstats_heap_idle_bytes", "Bytes of the heap that are not.", float64(memory.HeapIdle))
	add("go_memstats_heap_released_bytes", "Bytes of the heap that were given back to the kernel.", float64(memory.HeapReleased))
	add("go_memstats_heap_objects", "Objects on the heap.", float64(memory.HeapObjects))
	add("go_memstats_mallocs_total", "Objects allocated on the heap, freed or not.", float64(memory.Mallocs))
	add("go_memstats_stack_inuse_bytes", "Bytes of stacks.", float64(memory.StackInuse))
	add("go_memstats_next_gc_bytes", "The heap's size at the next collection.", float64(memory.NextGC))
	add("go_memstats_sys_bytes", "Bytes obtained from the kernel.", float64(memory.Sys))

	add("process_start_time_seconds", "When the process started.", float64(processStart.Unix()))
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &usage) == nil {
		add("process_cpu_seconds_total", "User and system CPU time.", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds())
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		add("process_max_fds", "The limit on open file descriptors.", float64(limit.Cur))
	}
	if dir, err := os.Open("/proc/self/fd"); err == nil {
		descriptors, _ := dir.Readdirnames(0) // os.ReadDir would sort one for each device
		dir.Close()
		add("process_open_fds", "Open file descriptors.", float64(len(descriptors)))
	}
	var virtual, resident float64
	statm, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(statm), &virtual, &resident); err == nil {
		add("process_virtual_memory_bytes", "Virtual memory.", virtual*float64(os.Getpagesize()))
		add("process_resident_memory_bytes", "Resident memory.", resident*float64(os.Getpagesize()))
	}
}
