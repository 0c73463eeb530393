package watch

// Retell reports a device to an upstream that may not hold its last verdict.
func (w *Watcher) Retell(device string) {
	w.mu.Lock()
	defer w.unlock()
	w.judge.Retell(device, w.deps.Clock.Now())
}
