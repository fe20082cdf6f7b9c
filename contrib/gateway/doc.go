// Package gateway serves bus topics and streams over HTTP, as JSON and
// Server-Sent Events, to clients in any language.
//
// A [Gateway] is an [http.Handler]. It exposes only what it is given, and asks
// an [Authorizer] about each request:
//
//	gw, err := gateway.New(gateway.RequireToken(token),
//		gateway.WithTopic(orders),
//		gateway.WithStreams(engine))
//
// Its routes begin with /v1/, and /v1/openapi.yaml describes them. To mount it
// below another path, use [http.StripPrefix]. Middleware must pass on the
// methods of [http.ResponseController], by an Unwrap method on its writer.
//
// # Browsers
//
// A page on another origin can neither publish nor read unless [AllowOrigins]
// lists it. Without TLS, a request for a DNS name is refused unless
// [AllowHosts] lists the name, since a page can point its own at any address.
//
// # Several instances
//
// Schemas, filters and positions are stored in the engine, and a cursor is good
// on any gateway that shares it. Only connections and the members of groups
// belong to one gateway.
//
// # Ending
//
// [http.Server.Shutdown] waits for event streams, which never end by
// themselves. Call [Gateway.Close] first, and close the bus and the engine last.
package gateway
