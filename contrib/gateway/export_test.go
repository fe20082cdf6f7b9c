package gateway

// Routes returns the query parameters of each "METHOD /path" that is served,
// and whether it asks the authorizer.
func Routes() (params map[string][]string, guarded map[string]bool) {
	params, guarded = map[string][]string{}, map[string]bool{}
	for _, rt := range routes {
		line := rt.method + " " + rt.path
		params[line], guarded[line] = rt.params, rt.action != ""
	}
	return params, guarded
}
