package liveness

// Held counts all that the judge keeps in memory.
func (j *Judge) Held() int {
	n := &j.network
	return len(j.roster.byName) + len(j.roster.all) + j.roster.enrolled + len(j.incidents.open) +
		len(n.hosts) + len(n.sources) + len(n.hops) + len(n.byName)
}
